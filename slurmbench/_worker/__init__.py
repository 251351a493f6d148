"""What runs in a job: a supervisor, and the child that builds, checks and times the cases."""
