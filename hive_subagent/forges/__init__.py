"""The forges to which a branch is delivered as a pull request."""
