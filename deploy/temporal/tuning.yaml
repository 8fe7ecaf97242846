# The embedded server's tuning. With many workers on one queue, raise both partition counts, read first.
system.enableActivityEagerExecution:
  - value: true
history.transferProcessorMaxPollRPS:
  - value: 10000
matching.numTaskqueueReadPartitions:
  - value: 1
matching.numTaskqueueWritePartitions:
  - value: 1
frontend.enableCancelWorkerPollsOnShutdown:
  - value: true
history.workflowTaskRetryMaxInterval:
  - value: 20s
frontend.enableServerVersionCheck:
  - value: false
