"""What users subclass, and the ready-made nodes."""
