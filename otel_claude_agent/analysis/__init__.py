"""What a run adds up to: its bill, its fixes, and how it compares with another."""
