"""One pool of workers, which may be threads, processes or a cluster's."""
