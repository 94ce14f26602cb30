"""The properties by which the console reaches a schema registry outside its broker.

They are those of Confluent's clients, with `http.` before them.
"""

from collections.abc import Mapping

from common.settings import ConfigError, Settings, secret, string

_PREFIX = "http.schema.registry."


class ConsoleRegistryConfig(Settings):
    url = secret(f"{_PREFIX}url", "Its URLs. By default the console uses this broker's registry.")
    user_info = secret(f"{_PREFIX}basic.auth.user.info", "The console's login, as user:password.")
    truststore = string(f"{_PREFIX}ssl.truststore.location", None, "Certificates to trust.")
    truststore_password = secret(f"{_PREFIX}ssl.truststore.password", "Opens JKS or PKCS12.")
    keystore = string(f"{_PREFIX}ssl.keystore.location", None, "The console's key and its chain.")
    keystore_password = secret(f"{_PREFIX}ssl.keystore.password", "Opens JKS or PKCS12.")
    key_password = secret(f"{_PREFIX}ssl.key.password", "Opens that key, if it is encrypted.")

    def __init__(self, given: Mapping[str, str]) -> None:
        super().__init__(given)
        names = [name for name in self.declared if given.get(name, "").strip()]
        self.properties = {name.removeprefix("http."): given[name] for name in names}
        if not names:
            return
        from serdes.client.config import RegistryClientConfig  # it loads OpenSSL

        try:
            client = RegistryClientConfig(self.properties)
            if any(address.is_https for address in client.addresses):
                client.tls_context()
        except ConfigError as error:
            raise ConfigError(f"Among the properties {_PREFIX}*: {error}") from None
