"""Running a plan on threads and tasks."""
