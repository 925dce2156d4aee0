"""Walking rows down trees."""
