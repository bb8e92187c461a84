"""One traced prompt, shown pass by pass."""
