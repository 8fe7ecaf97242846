# The embedded server's tuning. With many workers on one queue, raise both partition counts, read first.
system.enableActivityEagerExecution:
  - value: true
history.transferProcessorMaxPollRPS:
  - value: 10000
matching.numTaskqueueReadPartitions:
  - value: 1
matching.numTaskqueueWritePartitions:
  - value: 1
# A stopped worker no longer counts as polling.
frontend.enableCancelWorkerPollsOnShutdown:
  - value: true
# Without this, a run can stall for minutes after an overloaded worker has timed out on it.
history.workflowTaskRetryMaxInterval:
  - value: 20s
frontend.enableServerVersionCheck:
  - value: false
