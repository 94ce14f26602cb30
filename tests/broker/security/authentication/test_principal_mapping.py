"""Rules of ssl.principal.mapping.rules whose patterns look around, or are hostile."""

from broker.security.authentication.principal_mapping import PrincipalMapper


def test_a_rule_may_look_ahead():
    mapper = PrincipalMapper("RULE:^CN=(?!root,)([^,]+),.*$/$1/U,DEFAULT")
    assert mapper.user("CN=ann,O=x") == "ANN"
    assert mapper.user("CN=root,O=x") == "CN=root,O=x"


def test_a_rule_that_takes_too_much_work_names_nobody(caplog):
    mapper = PrincipalMapper(r"RULE:CN=(a*)(a*)(a*)\1\2\3b/$1/,DEFAULT")
    assert mapper.user("CN=" + "a" * 200) is None
    assert "takes too much work" in caplog.text
