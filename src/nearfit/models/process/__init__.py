"""Models with a random field: Gaussian processes, CAR, the probit, and diffusion."""
