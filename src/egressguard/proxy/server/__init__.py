"""The processes behind `serve`: start-up, the workers and their supervisor."""
