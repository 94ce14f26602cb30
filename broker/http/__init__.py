"""The operators' port: health, metrics and the console. Imported only if `http.port` is set."""
