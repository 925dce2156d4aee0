"""Hot spots: the values of places, or incidents counted into them; their tests; the job."""
