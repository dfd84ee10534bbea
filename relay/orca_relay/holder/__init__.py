"""One small process for each job, so that no fault of the relay reaches the job."""
