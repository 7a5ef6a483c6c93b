"""A simulated rig, underneath the vendors' libraries."""
