"""The default predictor: boosted trees and a Gaussian process, blended by distance."""
