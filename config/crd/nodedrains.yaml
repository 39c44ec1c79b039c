# Generated from the models in nodeevictor/model by `make crds`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodedrains.nodeevictor.io
spec:
  group: nodeevictor.io
  scope: Cluster
  names:
    kind: NodeDrain
    plural: nodedrains
    singular: nodedrain
  versions:
  - name: v1alpha1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        type: object
        description: Reports on the drain of the node of the same name.
        properties:
          status:
            description: A report by the daemon. No decision depends on it.
            properties:
              phase:
                description: How far the drain has come.
                enum:
                - Waiting
                - Preparing
                - Releasing
                - Released
                - Blocked
                - Paused
                type: string
              reason:
                description: Why, in one word.
                type: string
              message:
                description: Why, and what would end the hold.
                type: string
              nodeUid:
                description: The node's UID, since names can be reused.
                type: string
              startedAt:
                description: When this drain was first seen.
                format: date-time
                type: string
              endedAt:
                format: date-time
                type: string
                description: When it was released or withdrawn.
              nodeGoneAt:
                format: date-time
                type: string
                description: When the node was found deleted. The report goes seven days later.
              progress:
                description: What is left to do.
                properties:
                  membersHeld:
                    description: Members that still hold the node.
                    type: integer
                  bytesLeft:
                    type: integer
                    description: Data still to copy, where it is known.
                  bytesTotal:
                    type: integer
                    description: Data to copy in all, where it is known.
                  bytesMoved:
                    type: integer
                    description: Data copied in this drain so far.
                required:
                - membersHeld
                type: object
              estimate:
                format: date-time
                type: string
                description: When the last member should have left.
              deadline:
                format: date-time
                type: string
                description: When the platform stops waiting.
              deadlineSource:
                type: string
                description: Where the deadline comes from.
              missedDeadline:
                format: date-time
                type: string
                description: The last deadline that passed while the node was held, in any drain.
              late:
                type: boolean
                description: True if the deadline is likely to be missed.
              drainer:
                type: string
                description: The drainer, as far as it can be told.
              zone:
                type: string
                description: The fault domain of the node's members.
              note:
                type: string
                description: What else to know about this drain.
              updatedAt:
                format: date-time
                type: string
                description: When this report was written.
              incidents:
                items:
                  description: A member that went with no evidence that this was safe.
                  properties:
                    time:
                      description: When it was seen.
                      format: date-time
                      type: string
                    kind:
                      description: ForcedRelease, Deleted, NoExecute, NodeLost or ForcedUpgrade.
                      type: string
                    policy:
                      description: The DrainPolicy, as namespace/name.
                      type: string
                    pod:
                      description: The member's pod.
                      type: string
                    zone:
                      type: string
                      description: Its fault domain.
                    message:
                      description: What happened.
                      type: string
                    user:
                      type: string
                      description: Who forced it, as the API server knows them.
                  required:
                  - time
                  - kind
                  - policy
                  - pod
                  - message
                  type: object
                type: array
                description: Members that went with no evidence of safety, oldest first.
              members:
                description: Each guarded member on the node.
                items:
                  description: The hold of one guarded member on the node.
                  properties:
                    phase:
                      description: How far the drain has come.
                      enum:
                      - Waiting
                      - Preparing
                      - Releasing
                      - Released
                      - Blocked
                      - Paused
                      type: string
                    reason:
                      description: Why, in one word.
                      type: string
                    message:
                      description: Why, and what would end the hold.
                      type: string
                    policy:
                      description: The DrainPolicy, as namespace/name.
                      type: string
                    pod:
                      description: The member's pod.
                      type: string
                    zone:
                      type: string
                      description: Its fault domain.
                    strategy:
                      type: string
                      description: How it leaves, once that is chosen.
                    checks:
                      items:
                        description: The result of one safety rule for one member.
                        properties:
                          name:
                            description: The rule.
                            type: string
                          passed:
                            description: Whether the member passes it.
                            type: boolean
                          detail:
                            type: string
                            description: Why it does not.
                          blocked:
                            type: boolean
                            description: If it does not, whether a person must act.
                        required:
                        - name
                        - passed
                        type: object
                      type: array
                      description: The checks that were made.
                    readAt:
                      format: date-time
                      type: string
                      description: When the reading behind them began.
                  required:
                  - phase
                  - reason
                  - message
                  - policy
                  - pod
                  type: object
                type: array
              timeline:
                description: The latest changes, oldest first.
                items:
                  description: One change in the drain's phase or reason.
                  properties:
                    phase:
                      description: How far the drain has come.
                      enum:
                      - Waiting
                      - Preparing
                      - Releasing
                      - Released
                      - Blocked
                      - Paused
                      type: string
                    reason:
                      description: Why, in one word.
                      type: string
                    message:
                      description: Why, and what would end the hold.
                      type: string
                    time:
                      description: When the drain entered this state.
                      format: date-time
                      type: string
                    bytesMoved:
                      type: integer
                      description: Data copied in that drain until then.
                  required:
                  - phase
                  - reason
                  - message
                  - time
                  type: object
                type: array
            required:
            - phase
            - reason
            - message
            - nodeUid
            - startedAt
            - progress
            - members
            - timeline
            type: object
    additionalPrinterColumns:
    - name: Phase
      type: string
      jsonPath: .status.phase
    - name: Reason
      type: string
      jsonPath: .status.reason
    - name: Held
      type: integer
      jsonPath: .status.progress.membersHeld
    - name: Started
      type: date
      jsonPath: .status.startedAt
    - name: Estimate
      type: string
      jsonPath: .status.estimate
      priority: 1
    - name: Deadline
      type: string
      jsonPath: .status.deadline
      priority: 1
    - name: Message
      type: string
      jsonPath: .status.message
