"""What runs inside the job: the session and the monitors that it drives."""
