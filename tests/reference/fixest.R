# Writes ../data/counties.csv, which is simulated, and fixest's answers on it, fixest.json.
# Run it in this folder: Rscript fixest.R
library(fixest)
setFixest_notes(FALSE)
setFixest_nthreads(1)
set.seed(1)

d <- expand.grid(year = 2001:2008, county = 1:60)
d <- d[runif(nrow(d)) < 0.85 & (d$county > 3 | d$year == 2004), ]  # some counties are seen once
n <- nrow(d)
noise <- function(groups) rnorm(max(groups))[groups]
d$state <- (d$county - 1) %/% 10 + 1
d$lon <- -95 + 2 * (d$state %% 3) + 2 * runif(60)[d$county]
d$lat <- 38 + 2 * (d$state %% 2) + 2 * runif(60)[d$county]
d$trade <- c(sample(12, n - 2, replace = TRUE), 13, 14)
# Each worker links a plant only to the next one, the hardest case for an iterative solver.
d$worker <- (seq_len(n) - 1) %/% 4 + 1
d$plant <- (seq_len(n) + 2) %/% 4 + 1
d$people <- exp(rnorm(n, 3, 0.6))
d$a <- rnorm(n) + noise(d$county)
d$b <- rnorm(n) + noise(d$year)
d$tax <- rnorm(n)
d$cost <- rnorm(n) + noise(d$state)
shock <- rnorm(n) * (0.5 + abs(d$a) / 2)
d$price <- 0.6 * d$tax + 0.4 * d$cost + 0.3 * d$a + 0.5 * shock + rnorm(n)
level <- noise(d$county) + noise(d$state * d$year) + noise(d$trade)
d$y <- d$a - 0.5 * d$b - d$price + level + shock
d$count <- rpois(n, exp(0.5 + 0.3 * d$a - 0.2 * d$b + 0.3 * level)) * !(d$county %in% c(15, 37))
write.csv(round(d, 3), "../data/counties.csv", row.names = FALSE)
d <- read.csv("../data/counties.csv")

errors <- list(
  iid = "iid",
  hetero = "hetero",
  county = ~county,
  state = ~state,
  two_ways = ~ county + year,
  driscoll_kraay = DK(2) ~ year,
  conley = conley(40, distance = "spherical") ~ lat + lon
)

# Programs mend a covariance that has a negative eigenvalue in different ways.
definite <- function(fit, kind) {
  values <- eigen(suppressWarnings(vcov(fit, vcov = kind)), only.values = TRUE)$values
  min(values) > 1e-10 * max(values)
}

answer <- function(estimator, formula, weighted = FALSE) {
  settings <- list(as.formula(formula), d, fixef.tol = 1e-11, fixef.iter = 1e6)
  if (weighted) settings$weights <- ~people
  if (estimator == "fepois") settings$glm.tol <- 1e-12
  fit <- do.call(estimator, settings)
  under <- function(kind) {
    found <- summary(fit, vcov = kind)
    first <- if (isTRUE(fit$is_iv)) fitstat(found, "ivwald1")[[1]][c("stat", "p")]
    list(
      se = as.list(se(found)), p = as.list(pvalue(found)), first_stage = first,
      definite = definite(fit, kind) && (is.null(first) || definite(fit$iv_first_stage[[1]], kind))
    )
  }
  results <- list(n = nobs(fit), coef = as.list(coef(fit)), errors = lapply(errors, under))
  if (estimator == "feols" && !isTRUE(fit$is_iv)) {
    results$fit <- as.list(setNames(r2(fit, c("r2", "ar2", "wr2")), c("r2", "adj_r2", "within_r2")))
  }
  if (estimator == "fepois") results$fit <- list(loglik = c(logLik(fit)), deviance = deviance(fit))
  id <- paste0(formula, if (weighted) ", weighted")
  list(id = id, call = estimator, formula = formula, weighted = weighted, results = results)
}

effects <- c("county", "county + year", "county + year + trade", "county + state^year")
cases <- c(
  lapply(paste("y ~ a * b |", c(effects, "worker + plant")), answer, estimator = "feols"),
  lapply(paste("count ~ a + b |", effects), answer, estimator = "fepois"),
  list(
    answer("feols", "y ~ a + b | county + state^year", weighted = TRUE),
    answer("fepois", "count ~ a + b | county + year", weighted = TRUE),
    answer("feols", "y ~ a + b | price ~ tax + cost"),
    answer("feols", "y ~ a + b | county + year | price ~ tax"),
    answer("feols", "y ~ a + b | county + state^year | price ~ tax + cost", weighted = TRUE)
  )
)
peer <- paste("fixest", packageVersion("fixest"))
jsonlite::write_json(
  list(peer = peer, data = "counties.csv", cases = cases), "fixest.json",
  auto_unbox = TRUE, digits = I(10), null = "null"
)
