# Time JMbayes2 on one benchmark model, with its default sampler settings on one core.
#
# Usage: Rscript jmbayes2.R MODEL VISITS.csv EVENTS.csv OUT.csv ITERATIONS
#
# OUT.csv gets the draws of all parameters but the baseline's. The last line printed holds two CPU
# times in seconds: MCMC alone, then the whole process.

# Extra BLAS and OpenMP threads inflate the CPU time severalfold. The limits are read when R
# starts, so set them and start again.
one_thread <- c(OMP_NUM_THREADS = "1", OPENBLAS_NUM_THREADS = "1", MKL_NUM_THREADS = "1")
if (any(Sys.getenv(names(one_thread)) != one_thread)) {
  do.call(Sys.setenv, as.list(one_thread))
  script <- sub("^--file=", "", grep("^--file=", commandArgs(), value = TRUE)[1])
  command <- shQuote(c(script, commandArgs(trailingOnly = TRUE)))
  quit(status = system2(file.path(R.home("bin"), "Rscript"), command))
}

suppressPackageStartupMessages(library(JMbayes2))

# CSV files lose the order of factor levels, so restore the reference levels.
colorectal_factors <- function(table) {
  table$treatment <- factor(table$treatment, c("S", "C"))
  table$age <- factor(table$age, c("<60 years", "60-69 years", ">69 years"))
  table$who.PS <- factor(table$who.PS)
  table
}

colorectal_marker <- function(visits) {
  lme(tumor.size ~ year * treatment + age + who.PS, colorectal_factors(visits), ~ year | id)
}

fit_simulated <- function(visits, events) {
  marker <- lme(y ~ time * trt, visits, ~ time | id)
  hazard <- coxph(Surv(start, stop, event) ~ trt + age, data = events)
  jm(hazard, marker, time_var = "time", recurrent = "calendar",
     functional_forms = ~ value(y) + slope(y), cores = 1, n_iter = iterations)
}

fit_colorectal <- function(visits, events) {
  events <- colorectal_factors(events)
  hazard <- coxph(Surv(time0, time1, new.lesions) ~ treatment + age + who.PS + prev.resection,
                  data = events)
  jm(hazard, colorectal_marker(visits), time_var = "year", recurrent = "calendar",
     functional_forms = ~ value(tumor.size) + slope(tumor.size), cores = 1, n_iter = iterations)
}

fit_colorectal_death <- function(visits, events) {
  # Indicators, because crossing a factor with the strata gives a rank-deficient design.
  events <- transform(
    events,
    arm_c = as.numeric(treatment == "C"),
    age_60s = as.numeric(age == "60-69 years"),
    age_70up = as.numeric(age == ">69 years"),
    who_1 = as.numeric(who.PS == 1),
    who_2 = as.numeric(who.PS == 2),
    resected = as.numeric(prev.resection == "Yes")
  )
  last_rows <- events[!duplicated(events$id, fromLast = TRUE), ]
  stacked <- rbind(
    transform(events, process = "recurrent", event = new.lesions),
    transform(last_rows, process = "terminal", event = state, time0 = 0)
  )
  # jm() takes the first stratum to be the recurrent process.
  stacked$process <- factor(stacked$process, c("recurrent", "terminal"))
  stacked <- stacked[order(stacked$id, stacked$process, stacked$time0), ]
  hazard <- coxph(
    Surv(time0, time1, event) ~
      (arm_c + age_60s + age_70up + who_1 + who_2 + resected):strata(process),
    data = stacked
  )
  jm(hazard, colorectal_marker(visits), time_var = "year", recurrent = "calendar",
     functional_forms = ~ value(tumor.size):process, cores = 1, n_iter = iterations)
}

fit_pbc <- function(visits, events) {
  patients <- events[!duplicated(events$id), ]
  patients$drug <- factor(patients$drug, c("placebo", "D-penicil"))
  marker <- lme(log(serBilir) ~ year, visits, ~ year | id)
  hazard <- coxph(Surv(years, status2) ~ drug + age, data = patients)
  jm(hazard, marker, time_var = "year",
     functional_forms = ~ value(log(serBilir)) + slope(log(serBilir)), cores = 1, n_iter = iterations)
}

fit_pbc_three_markers <- function(visits, events) {
  visits$spiders <- as.numeric(factor(visits$spiders, c("No", "Yes"))) - 1
  markers <- list(
    lme(log(serBilir) ~ year, visits, ~ year | id),
    lme(albumin ~ year, visits, ~ year | id),
    GLMMadaptive::mixed_model(spiders ~ year, ~ 1 | id, visits, binomial())
  )
  patients <- events[!duplicated(events$id), ]
  patients$drug <- factor(patients$drug, c("placebo", "D-penicil"))
  jm(coxph(Surv(years, status2) ~ drug + age, data = patients), markers,
     time_var = "year", cores = 1, n_iter = iterations)
}

parameter_draws <- function(fit) {
  kept <- grep("^(betas[0-9]+|sigmas|D|gammas|alphas|sigmaF)$", names(fit$mcmc), value = TRUE)
  do.call(rbind, lapply(seq_along(fit$mcmc$alphas), function(k) {
    draws <- do.call(cbind, lapply(fit$mcmc[kept], function(chains) as.matrix(chains[[k]])))
    data.frame(chain = k, draw = seq_len(nrow(draws)), draws, check.names = FALSE)
  }))
}

cpu_seconds <- function(timing) timing[["user.self"]] + timing[["sys.self"]]

models <- list(simulated = fit_simulated, colorectal = fit_colorectal,
               colorectal_death = fit_colorectal_death, pbc = fit_pbc,
               pbc_three_markers = fit_pbc_three_markers)

args <- commandArgs(trailingOnly = TRUE)
if (length(args) != 5 || !args[1] %in% names(models)) {
  stop("usage: Rscript jmbayes2.R MODEL VISITS.csv EVENTS.csv OUT.csv ITERATIONS\n",
       "MODEL is one of: ", toString(names(models)), call. = FALSE)
}
visits <- read.csv(args[2])
events <- read.csv(args[3])
iterations <- as.integer(args[5])

fit <- models[[args[1]]](visits, events)
whole_process <- proc.time()
write.csv(parameter_draws(fit), args[4], row.names = FALSE)
cat(sprintf("%.2f %.2f\n", cpu_seconds(fit$running_time), cpu_seconds(whole_process)))
