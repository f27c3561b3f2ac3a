"""Constructs the server's objects, and starts and stops its processes.

The main process (`main_process`) is the supervisor: it owns the job queue and the trainer processes. With
`--workers 1` it also serves all calls, through a `GrpcServer`. With more workers it runs a `WorkerPool`: each worker
process (`worker_process`) has a `GrpcServer` on the shared port, and forwards the job methods to the supervisor
(`job_forwarding`). `services` connects the handlers to the router, independently of the transport.
"""
