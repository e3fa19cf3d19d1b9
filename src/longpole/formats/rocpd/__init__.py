"""AMD's rocpd: a SQLite database per process, and packages of them."""
