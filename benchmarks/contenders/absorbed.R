# Arguments: DATA JOB. The answer is the log of x1's standard error.
suppressPackageStartupMessages(library(fixest))
setFixest_nthreads(2)
arguments <- commandArgs(trailingOnly = TRUE)
table <- read.csv(arguments[1])

fit <- function(rows) {
  model <- if (arguments[2] == "clustered") {
    feols(y ~ x1 + x2 + x3 + x4 + x5 | a + b, rows, vcov = ~a, notes = FALSE)
  } else {
    feols(y ~ x1 + x2 + x3 + x4 + x5, rows, vcov = conley(100, distance = "spherical") ~ lat + lon)
  }
  log(coeftable(model)["x1", 2])
}

invisible(fit(head(table, 20000)))
times <- c()
while (length(times) < 5 && sum(times) < 5) {
  times <- c(times, system.time(answer <- fit(table))[["elapsed"]])
}
status <- "/proc/self/status"
peak_mb <- if (file.exists(status)) {
  as.numeric(gsub("\\D", "", grep("^VmHWM", readLines(status), value = TRUE))) / 1024
} else {
  sum(gc()[, ncol(gc())])
}
cat(sprintf(
  '{"seconds": %f, "answer": %.10f, "peak_mb": %f, "version": "fixest %s, R %s"}\n',
  median(times), answer, peak_mb, packageVersion("fixest"), getRversion()
))
