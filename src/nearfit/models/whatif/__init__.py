"""What a fitted model says would happen, were some of its rows otherwise."""
