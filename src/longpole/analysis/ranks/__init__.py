"""What the ranks of a job cost each other."""
