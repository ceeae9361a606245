"""What the name of a column says about its values.

The words are English, and then the commonest of German, Dutch, French, Spanish, Italian and
Portuguese, without accents.
"""

import re
import unicodedata
from typing import Any


def _set(text: str) -> frozenset[str]:
    return frozenset(text.split())


PERSONS = _set(
    "customer cust client user patient employee emp staff member guest person student subject "
    "subj participant respondent applicant candidate owner holder cardholder driver passenger "
    "author player buyer seller sender recipient receiver payer payee beneficiary contact doctor "
    "physician nurse teacher manager agent rep salesperson worker tenant donor voter borrower "
    "visitor subscriber reviewer athlete contestant individual father mother spouse child "
    "household account acct "
    "kunde kunden mitarbeiter mitglied benutzer konto klant medewerker gebruiker employe salarie "
    "utilisateur compte cliente usuario paciente empleado cuenta utente paziente dipendente"
)
# These stand before the noun that they qualify, as in tipo_cliente.
_LEADING_THINGS = _set(
    "produit ville pays producto articulo tipo ciudad pais tienda prodotto citta produto cidade"
)
THINGS = _LEADING_THINGS | _set(
    "product prod item sku article part model brand category cat class type group store shop "
    "branch warehouse department dept team company firm school course hospital site plot station "
    "city town county state country region district area zip zipcode postal postcode post airport "
    "flight route species drug diagnosis icd procedure status error currency language movie film "
    "book song track ean upc gtin isbn barcode campaign channel plan promo coupon job file pet "
    "animal animals dog artikel produkt filiale stadt ort land plz plaats cp cap cep"
)
NUMBERS = _set("no nr num number code index idx nummer numero codigo codice cod")
KEYS = NUMBERS | _set("id ids key ref reference uuid guid token rownames")
_SHORT_KEYS = _set("cid eid gid oid pid rid sid tid uid")
# Personal whatever stands beside them.
DOCUMENTS = _set(
    "ssn sin nino nhs mrn passport iban card licence license plate vin imei password username "
    "login handle nickname dni nif cpf bsn"
)
PHONES = _set(
    "phone telephone tel mobile cell cellphone fax msisdn whatsapp "
    "telefon telefono telefone telefoon"
)
ADDRESSES = _set(
    "address addr street adresse strasse straße anschrift adres direccion indirizzo endereco"
)
MEASURES = _set(
    "amount amt paid price cost total sum balance salary income wage pay revenue sales profit "
    "value fee tax count qty quantity population pop size weight height length distance score "
    "rate age year yr month day time timestamp ts date epoch created updated duration bytes gdp "
    "budget volume rank of n per with since years months weeks days hours "
    "betrag preis summe anzahl menge jahr alter gehalt bedrag prijs aantal jaar montant prix "
    "quantite annee importe precio cantidad edad ano importo prezzo anno valor preco idade"
)
_FIRST, _LAST = _set("first given middle fore"), _set("last family sur maiden")
_KNOWN = PERSONS | THINGS | PHONES | _FIRST | _LAST | _set("order row case record session full")
_SURNAMES = _set("lname nachname achternaam apellido apellidos cognome sobrenome")
_NAMES = _set("names nom nombre nome naam")


def words(name: Any) -> list[str]:
    """`customerID`, `customer_id` and `customerid` all give customer and id."""
    found: list[str] = []
    plain = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", str(name)))
    for word in map(str.lower, re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+", plain)):
        glued = re.fullmatch(r"(.+?)(id|no|nr|num|number|nummer|key|name|code)", word)
        splits = glued and (glued[1] in _KNOWN or glued[2] == "nummer")
        found += glued.groups() if glued and splits else ["name" if word in _NAMES else word]
    return found


def says(name: Any, vocabulary: frozenset[str]) -> bool:
    return not vocabulary.isdisjoint(words(name))


def is_key(name: Any) -> bool:
    parts = words(name)
    return bool(parts) and (parts[-1] in KEYS | _SHORT_KEYS or parts[0] == "id")


def is_thing(name: Any) -> bool:
    """The last noun decides: `store_manager` is a person, and `customer_type` is not."""
    nouns = [word for word in words(name) if word in THINGS | PERSONS | DOCUMENTS]
    return bool(nouns) and (nouns[-1] in THINGS or nouns[0] in _LEADING_THINGS)


def is_code_of_things(name: Any) -> bool:
    keyed = is_key(name) and is_thing(name) and not says(name, MEASURES)
    return keyed or says(name, _set("zip zipcode postcode plz sku ean"))


def is_person(name: Any) -> bool:
    """Whether it names a person or their key, and not something about them."""
    parts = [word for word in words(name) if word not in KEYS and word != "name"]
    return bool(parts) and parts[-1] in PERSONS | DOCUMENTS | {"by"}


def is_personal(name: Any) -> bool:
    return is_person(name) or says(name, PHONES)


def name_part(name: Any) -> str:
    """ "first name" or "last name", or nothing."""
    parts = set(words(name))
    if parts & {"fname", "vorname", "voornaam", "prenom"} or ("name" in parts and parts & _FIRST):
        return "first name"
    if parts & _SURNAMES or ("name" in parts and parts & _LAST):
        return "last name"
    return ""
