"""An HTTP(S) server, on which Connect's REST API and the broker's HTTP port run."""
