"""What the name of a column says about its values."""

import re
from typing import Any


def _set(text: str) -> frozenset[str]:
    return frozenset(text.split())


PERSONS = _set(
    "customer cust client user patient employee emp staff member guest person student subject "
    "subj participant respondent applicant candidate owner holder cardholder driver passenger "
    "author player buyer seller sender recipient receiver payer payee beneficiary contact doctor "
    "physician nurse teacher manager agent rep salesperson worker tenant donor voter borrower "
    "visitor subscriber reviewer athlete contestant individual father mother spouse child "
    "household account acct kunde cliente"
)
THINGS = _set(
    "product prod item sku article part model brand category cat class type group store shop "
    "branch warehouse department dept team company firm school course hospital site plot station "
    "city town county state country region district area zip zipcode postal postcode post airport "
    "flight route species drug diagnosis icd procedure status error currency language movie film "
    "book song track ean upc gtin isbn barcode campaign channel plan promo coupon job file pet "
    "animal animals dog"
)
KEYS = _set("id ids key index idx no nr num number code ref reference uuid guid token rownames")
_SHORT_KEYS = _set("cid eid gid oid pid rid sid tid uid")
# Personal whatever stands beside them.
DOCUMENTS = _set(
    "ssn sin nino nhs mrn passport iban card licence license plate vin imei password username "
    "login handle nickname"
)
PHONES = _set("phone telephone tel mobile cell cellphone fax telefon telefono msisdn whatsapp")
ADDRESSES = _set("address addr street adresse strasse straße direccion")
MEASURES = _set(
    "amount amt paid price cost total sum balance salary income wage pay revenue sales profit "
    "value fee tax count qty quantity population pop size weight height length distance score "
    "rate age year yr month day time timestamp ts date epoch created updated duration bytes gdp "
    "budget volume rank of n per with since years months weeks days hours"
)
TRAITS = _set("birth birthday birthdate dob born sex gender")
_FIRST, _LAST = _set("first given middle fore"), _set("last family sur maiden")
_KNOWN = PERSONS | THINGS | PHONES | _FIRST | _LAST | _set("order row case record session full")


def words(name: Any) -> list[str]:
    """`customerID`, `customer_id` and `customerid` all give customer and id."""
    found: list[str] = []
    for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+", str(name)):
        glued = re.fullmatch(r"(.+?)(id|no|nr|num|number|key|name|code)", word := word.lower())
        found += glued.groups() if glued and glued[1] in _KNOWN else [word]
    return found


def says(name: Any, vocabulary: frozenset[str]) -> bool:
    return not vocabulary.isdisjoint(words(name))


def is_key(name: Any) -> bool:
    parts = words(name)
    return bool(parts) and (parts[-1] in KEYS | _SHORT_KEYS or parts[0] == "id")


def is_thing(name: Any) -> bool:
    """The last noun decides: `store_manager` is a person, and `customer_type` is not."""
    nouns = [word for word in words(name) if word in THINGS | PERSONS | DOCUMENTS]
    return bool(nouns) and nouns[-1] in THINGS


def is_person(name: Any) -> bool:
    """Whether it names a person or their key, and not something about them."""
    parts = [word for word in words(name) if word not in KEYS and word != "name"]
    return bool(parts) and parts[-1] in PERSONS | DOCUMENTS | {"by"}


def name_part(name: Any) -> str:
    """ "first name" or "last name", or nothing."""
    parts = set(words(name))
    if parts & {"fname", "vorname", "prenom"} or ("name" in parts and parts & _FIRST):
        return "first name"
    if parts & {"lname", "nachname", "apellido"} or ("name" in parts and parts & _LAST):
        return "last name"
    return ""
