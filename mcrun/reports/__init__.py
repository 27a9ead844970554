"""The figures and the HTML page, which are drawn from a result alone."""
