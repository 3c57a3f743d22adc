"""What the words and codes in DICOM tags are known to mean. Anything else is unknown, not wrong."""

import re
import unicodedata
from collections.abc import Mapping
from functools import lru_cache

from ..images.header import Statement

Vocabulary = Mapping[str, str]
"""From each meaning to the words for it, with spaces between them."""


def _themselves(words: str) -> dict[str, str]:
    return {word: word for word in words.split()}


MODALITIES: Vocabulary = {
    **_themselves(
        "BDUS BI BMD CT DG DMS ECG ES GM IO IVOCT IVUS LS MG MR NM OCT OP OPT PA PT PX RF RTDOSE"
        " RTIMAGE SEG SM TG US XA XC"
    ),
    "CR": "CR DR RG XR",
    "DX": "DX DR RG XR",
}
BODY_PARTS: Vocabulary = {
    **_themselves(
        "ADRENAL ANKLE AORTA BLADDER CALCANEUS CERVIX COCCYX COLON EAR ELBOW EYE FEMUR FIBULA"
        " FINGER FOREARM GALLBLADDER HUMERUS JAW KIDNEY LIVER MANDIBLE MAXILLA NECK NOSE ORBIT"
        " OVARY PANCREAS PATELLA PROSTATE RADIUS RECTUM SACRUM SCAPULA SKIN SPLEEN STOMACH THIGH"
        " THUMB THYROID TIBIA TMJ TOE ULNA UTERUS WRIST CLAVICLE"
    ),
    "CHEST": "CHEST CXR THORAX TORAX TORACE POITRINE PECHO LUNG LUNGS LUNGE POUMON POUMONS PULMON"
    " PULMONES POLMONI PULMO HEART MEDIASTINUM RIB RIBS BRUSTKORB BORSTKAS KLATKA HRUDNIK MELLKAS"
    " AKCIGER GOGUS ГРУДНАЯ ОГК ЛЕГКИЕ 胸部 胸 흉부"
    " 51185008 T-D3000",  # the code that the standard had for it formerly
    "ABDOMEN": "ABDOMEN ABD ABDO ADDOME BAUCH KUB 腹部",
    "PELVIS": "PELVIS BECKEN BASSIN BACINO",
    "HEAD": "HEAD SKULL BRAIN FACE SINUS KOPF SCHADEL CRANE CRANEO 头部 頭部",
    "SPINE": "SPINE CSPINE TSPINE LSPINE SSPINE LSSPINE HWS BWS LWS RACHIS COLUMNA",
    "BREAST": "BREAST MAMMA MAMA SEIN",
    "SHOULDER": "SHOULDER SCHULTER EPAULE HOMBRO",
    "ARM": "ARM EXTREMITY",
    "HAND": "HAND MANO EXTREMITY",
    "HIP": "HIP HUFTE HANCHE CADERA",
    "LEG": "LEG EXTREMITY",
    "KNEE": "KNEE KNIE GENOU RODILLA",
    "FOOT": "FOOT FUSS PIED EXTREMITY",
}
VIEWS: Vocabulary = {
    "AP": "AP ANTEROPOSTERIOR ANTEROPOSTERIEUR ANTERIORPOSTERIOR FRONTAL FACE 正位 正面",
    "PA": "PA POSTEROANTERIOR POSTEROANTERIEUR POSTERIORANTERIOR FRONTAL FACE 正位 正面",
    "LL": "LL LAT LATERAL LATERALE SEITLICH PROFIL 侧位 側面",
    "RL": "RL LAT LATERAL LATERALE SEITLICH PROFIL 侧位 側面",
    "LLD": "LLD DECUBITUS",
    "RLD": "RLD DECUBITUS",
    "LLO": "LLO OBLIQUE LAO LPO",
    "RLO": "RLO OBLIQUE RAO RPO",
    **_themselves("CC MLO ML LM XCCL AXIAL"),
}
_SAYS_NOTHING = {"", "OT", "SC", "UNKNOWN", "UNSPECIFIED", "OTHER", "NONE", "NA"}
_LEAST_WITHIN = 5  # letters; a shorter word is found only where it stands alone


def _words(text: str) -> list[str]:
    """In capitals and without accents. `P.A.` and `postero-anterior` also count as one word."""
    decomposed = unicodedata.normalize("NFKD", text[:200].upper())
    plain = "".join(letter for letter in decomposed if not unicodedata.combining(letter))
    words = re.findall(r"[^\W_]+", unicodedata.normalize("NFC", plain))
    return [*words, "".join(words)]


@lru_cache(maxsize=256)
def _standard_meaning(code: str) -> str:
    """Of a SNOMED code for an anatomic region or a view, in its present or its older form."""
    from pydicom.sr.codedict import codes  # slow to import
    from pydicom.sr.coding import snomed_mapping

    code = snomed_mapping["SRT"].get(code, code)
    for group in (codes.CID4009, codes.CID4010, codes.CID4014, codes.CID4031):
        for each in group.concepts.values():
            if each.value == code:
                return str(each.meaning)
    return ""


def says_nothing(statement: Statement) -> bool:
    return not statement.code and _words(statement.text)[-1] in _SAYS_NOTHING


def meanings(statement: Statement, vocabulary: Vocabulary) -> set[str]:
    """All that it may mean: `CHESTABDOMEN` has two meanings, and an unknown word has none."""
    words = [statement.code, *_words(statement.text)]
    found = {
        meaning
        for meaning, known in vocabulary.items()
        for each in known.split()
        if each in words or (len(each) >= _LEAST_WITHIN and each in words[-1])
    }
    if statement.code and not found:
        return meanings(Statement(_standard_meaning(statement.code)), vocabulary)
    return found


def names(statement: Statement, term: str) -> bool:
    """Whether it has that very term, which no vocabulary need know."""
    return _words(term)[-1] in _words(statement.text)
