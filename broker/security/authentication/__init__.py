"""Who a client is: TLS certificates and SASL logins."""
