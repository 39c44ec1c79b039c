apiVersion: nodeevictor.io/v1alpha1
kind: DrainPolicy
metadata:
  name: events
  namespace: db
spec:
  hook:
    matchLabels: {app: events}
    port: 9180
    # Those that your sidecar offers.
    strategies: [Maintenance, Exclusion, Rebuild]
    # service: etcd-hook # in place of a sidecar in each pod
    # Its ca.crt, username and password, labelled nodeevictor.io/credentials=true.
    secret: events-hook
  # Also deletes the local claim of a member whose node was lost or is being evacuated.
  # deleteClaims: true
