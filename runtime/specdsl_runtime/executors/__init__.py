"""Where attempts run: in this process, or on Dask workers.

For each worker, `cluster` submits one Dask task, `launcher.launch`, which starts a `station`: a process that
serves this run alone. The station takes its seat at the owner's `reception`, is handed attempts by
`dispatch`, and keeps their books with the owner through `remote`.
"""
