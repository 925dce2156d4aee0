# Loading, weights recipes, term names and model summaries for make.R.
suppressMessages({library(sf); library(spdep); library(spatialreg); library(Matrix); library(jsonlite)})
invisible(set.ZeroPolicyOption(TRUE))
# meuse.csv and produc.csv may not be shipped: NEARFIT_DATA names a folder that holds them.
DATA <- c("../data", "../../src/nearfit/data/examples", Sys.getenv("NEARFIT_DATA", "."))
data_path <- function(file) {
  found <- Filter(file.exists, file.path(DATA, file))
  if (length(found)) found[1] else stop(file, " is not distributed with nearfit; see README.md")
}

peer <- function(...) paste(sapply(c(...), function(p) paste(p, packageVersion(p))), collapse = ", ")
save_json <- function(x, file) write_json(x, file, digits = I(17), auto_unbox = TRUE, pretty = TRUE, null = "null", na = "null")

load_data <- function(file) {
  path <- data_path(file)
  if (grepl("csv$", file)) read.csv(path) else st_set_crs(suppressWarnings(st_read(path, quiet = TRUE)), NA)
}
xy_of <- function(d, coords) cbind(d[[coords[1]]], d[[coords[2]]])

# queen | rook | knn:K | band:D | file:NAME.gal. With lonlat, distances are on a sphere.
neighbours <- function(d, recipe, coords = NULL, lonlat = FALSE) suppressWarnings({
  part <- strsplit(recipe, ":")[[1]]
  if (!is.null(coords)) pts <- xy_of(d, coords)
  if (lonlat) pts <- st_geometry(st_as_sf(data.frame(pts), coords = 1:2, crs = 4326))
  nb <- switch(part[1],
    queen = poly2nb(d), rook = poly2nb(d, queen = FALSE),
    knn = knn2nb(knearneigh(pts, as.integer(part[2]))),
    band = dnearneigh(pts, 0, as.numeric(part[2])),
    file = read.gal(data_path(part[2])))
  structure(nb, region.id = as.character(seq_along(nb)))
})
listw <- function(nb, style = "W") nb2listw(nb, style = style, zero.policy = TRUE)

# Rows whose k-th and (k+1)-th neighbours are equally far, so that kNN has no single answer.
tied_rows <- function(xy, k, lonlat = FALSE) {
  if (lonlat) { r <- xy * pi / 180; xy <- cbind(cos(r[, 2]) * cos(r[, 1]), cos(r[, 2]) * sin(r[, 1]), sin(r[, 2])) }
  gap <- apply(as.matrix(dist(xy)), 1, function(r) { s <- sort(r)[k + 1:2]; (s[2] - s[1]) / s[2] })
  unname(which(gap < 1e-9))
}

# Formulas are written the Python way. R reads ** as ^; C() is a factor with sorted levels.
C <- function(x) factor(x, levels = sort(unique(x), method = "radix"))
as_formula <- function(text) as.formula(text, env = globalenv())
term <- function(x) {
  x <- sub("(Intercept)", "Intercept", gsub("`", "", x), fixed = TRUE)
  x <- gsub("/", " / ", gsub("^", " ** ", x, fixed = TRUE), fixed = TRUE)
  sub("(C\\(\\w+\\))(.+)$", "\\1[T.\\2]", x)
}
named <- function(v, n = names(v)) as.list(setNames(as.numeric(v), term(n)))
first5 <- function(v) as.numeric(v)[1:5]
test <- function(t) c(list(statistic = as.numeric(t$statistic)),
  if (length(t$parameter)) list(df = as.numeric(t$parameter)), list(p = as.numeric(t$p.value)))
chisq <- function(s, df) list(statistic = as.numeric(s), df = df, p = pchisq(as.numeric(s), df, lower.tail = FALSE))
moments <- function(t) list(value = t$estimate[[1]], expected = t$estimate[[2]], variance = t$estimate[[3]],
                            z = as.numeric(t$statistic), p_greater = as.numeric(t$p.value))

lm_summary <- function(m) {
  s <- summary(m)
  list(coef = named(coef(m)), se = named(s$coefficients[, 2]), sigma2 = s$sigma^2, r2 = s$r.squared,
       adj_r2 = s$adj.r.squared, loglik = as.numeric(logLik(m)), aic = AIC(m), bic = BIC(m),
       residuals = first5(residuals(m)), fitted = first5(fitted(m)))
}
ols_summary <- function(f, d, lw, durbin_tests = TRUE) {
  m <- lm(f, as.data.frame(d))
  e <- residuals(m); z <- e / sqrt(mean(e^2))
  c(lm_summary(m), list(
    moran = moments(lm.morantest(m, lw)),
    rs = lapply(unclass(lm.RStests(m, lw, test = "all")), test),
    breusch_pagan = test(lmtest::bptest(m, studentize = FALSE)), koenker = test(lmtest::bptest(m)),
    jarque_bera = chisq(length(e) * (mean(z^3)^2 / 6 + (mean(z^4) - 3)^2 / 24), 2)),
    if (durbin_tests) list(sd_rs = lapply(unclass(SD.RStests(m, lw, test = "all")), test)))
}

# (I - aW)^-1. It stays sparse only for a graph made of many small components.
inverse <- function(W, a) {
  n <- nrow(W)
  if (n < 5000) solve(diag(n) - a * as.matrix(W)) else solve(Diagonal(n) - a * W, Diagonal(n), sparse = TRUE)
}
# Average impacts from their definition, S = (I - rho W)^-1 (beta I + theta W).
defined_impacts <- function(b, W, rho) {
  x <- grep("^lag\\.|Intercept", names(b), invert = TRUE, value = TRUE)
  theta <- b[paste0("lag.", x)]; theta[is.na(theta)] <- 0
  A <- if (rho == 0) Diagonal(nrow(W)) else inverse(W, rho); G <- W %*% A
  direct <- b[x] * mean(diag(A)) + theta * mean(diag(G))
  total <- b[x] * mean(rowSums(A)) + theta * mean(rowSums(G))
  list(direct = named(direct), indirect = named(total - direct), total = named(total))
}
# Pace and LeSage's Hausman test from its definition: Var(OLS) = s2 P A A' P', A = (I - lambda W)^-1, P = (X'X)^-1 X'.
defined_hausman <- function(m, W) {
  B <- Diagonal(nrow(W)) - as.numeric(m$lambda) * W; Pt <- m$X %*% solve(crossprod(m$X))
  gap <- as.numeric(crossprod(Pt, as.numeric(m$y))) - m$coefficients
  V <- m$s2 * as.matrix(crossprod(solve(t(B), Pt)) - solve(crossprod(B %*% m$X)))
  chisq(gap %*% solve(V, gap), length(gap))
}
# Standard errors from the information matrix, for fits where spatialreg gives only a numerical Hessian.
information_se <- function(m, W) {
  rho <- sum(m[["rho"]]); lambda <- sum(m[["lambda"]]); n <- nrow(W); k <- ncol(m$X); s2 <- m$s2
  G <- W %*% inverse(W, rho); H <- W %*% inverse(W, lambda); tr <- function(A, B) sum(A * B) + sum(A * t(B))
  Z <- as.matrix((Diagonal(n) - lambda * W) %*% cbind(m$X, as.numeric(G %*% (m$X %*% m$coefficients))))
  J <- matrix(0, k + 3, k + 3); J[1:(k + 1), 1:(k + 1)] <- crossprod(Z) / s2
  g <- sum(diag(G)) / s2; h <- sum(diag(H)) / s2; i <- k + 1:3
  J[i, i] <- J[i, i] + matrix(c(tr(G, G), tr(G, H), g, tr(G, H), tr(H, H), h, g, h, n / (2 * s2^2)), 3)
  keep <- c(rep(TRUE, k), rho != 0, lambda != 0, TRUE)
  named(head(sqrt(diag(chol2inv(chol(J[keep, keep])))), -1), c(names(m$coefficients), "rho", "lambda")[head(keep, -1)])
}
eigenvalues <- function(lw) {
  if (!is.symmetric.nb(lw$neighbours, force = TRUE)) return(eigenw(lw))
  S <- as(if (lw$style == "B") lw else similar.listw(lw), "CsparseMatrix")
  blocks <- split(seq_len(nrow(S)), n.comp.nb(lw$neighbours)$comp.id)
  unname(unlist(lapply(blocks, function(i) eigen(as.matrix(S[i, i]), symmetric = TRUE, only.values = TRUE)$values)))
}

ML_CALL <- c(lag = "lagsarlm()", durbin = "lagsarlm(Durbin=TRUE)", error = "errorsarlm()",
             `durbin-error` = "errorsarlm(Durbin=TRUE)", sac = "sacsarlm()")
ml_fit <- function(model, f, d, lw, ev = NULL, ...) {
  sparse <- nrow(d) > 5000
  if (!sparse && is.null(ev)) ev <- eigenvalues(lw)
  control <- if (model == "sac") list(opt_control = list(rel.tol = 1e-14, x.tol = 1e-12), npars = 16L) else list(tol.opt = 1e-10)
  if (sparse) control$npars <- NULL else control[if (model == "sac") c("pre_eig1", "pre_eig2") else "pre_eig"] <- list(ev)
  fun <- switch(model, lag = , durbin = "lagsarlm", error = , `durbin-error` = "errorsarlm", sac = "sacsarlm")
  suppressWarnings(do.call(fun, list(f, data = as.data.frame(d), listw = lw, Durbin = grepl("durbin", model),
    method = if (sparse) "Matrix" else "eigen", control = control, zero.policy = TRUE, ...)))
}
peer_impacts <- function(im, b) {
  x <- grep("^lag\\.|Intercept", names(b), invert = TRUE, value = TRUE)
  lapply(im[c("direct", "indirect", "total")], function(v) named(v, x))
}
ml_summary <- function(m, model, lw, ev) {
  b <- m$coefficients; W <- as(lw, "CsparseMatrix")
  out <- list(coef = named(b), se = named(m$rest.se, names(b)),
              se_kind = if (m$method == "eigen") "information matrix" else "numerical Hessian")
  for (p in c("rho", "lambda")) if (!is.null(m[[p]]))
    out[c(p, paste0(p, "_se"))] <- list(as.numeric(m[[p]]), as.numeric(m[[paste0(p, ".se")]]))
  out <- c(out, list(sigma2 = m$s2, loglik = as.numeric(logLik(m)), aic = AIC(m), parameters = m$parameters, lr = test(LR1.Sarlm(m))))
  if (model != "sac") out$wald <- chisq(Wald1.Sarlm(m)$statistic, 1)
  if (length(m$LMtest)) out$lm_residual <- chisq(m$LMtest, 1)
  if (m$method != "eigen") out$se_information <- information_se(m, W)
  if (grepl("error", model) && is.null(m$call$weights))
    out[c("hausman", "hausman_spatialreg")] <- list(defined_hausman(m, W), test(Hausman.test(m)))
  if (model != "error") {
    out$impacts <- defined_impacts(b, W, if (is.null(m[["rho"]])) 0 else as.numeric(m$rho))
    im <- if (model == "durbin-error") impacts(m) else impacts(m, evalues = ev)
    out$impacts_spatialreg <- peer_impacts(if (model == "durbin-error") im$impacts else im, b)
    if (model == "durbin-error") out$impacts_spatialreg_se <- peer_impacts(im$se, b)
  }
  c(out, list(residuals = first5(m$residuals), fitted = first5(m$fitted.values)))
}
