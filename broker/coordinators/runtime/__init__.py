"""The runtime that both coordinators run on."""
