"""A StatefulSet or a Deployment, judged from its pods."""
