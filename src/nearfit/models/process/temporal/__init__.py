"""Time and other stand-ins for distance; trends, breaks and forecasts."""
