"""This package shares work out among workers, which may be threads, processes or a cluster's."""
