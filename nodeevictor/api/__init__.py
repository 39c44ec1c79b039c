"""The policy resource, and the generator of the CustomResourceDefinitions."""
