"""The values that TPC-H's substitution parameters are drawn from."""

from random import Random

REGIONS = {
    "AFRICA": ("ALGERIA", "ETHIOPIA", "KENYA", "MOROCCO", "MOZAMBIQUE"),
    "AMERICA": ("ARGENTINA", "BRAZIL", "CANADA", "PERU", "UNITED STATES"),
    "ASIA": ("CHINA", "INDIA", "INDONESIA", "JAPAN", "VIETNAM"),
    "EUROPE": ("FRANCE", "GERMANY", "ROMANIA", "RUSSIA", "UNITED KINGDOM"),
    "MIDDLE EAST": ("EGYPT", "IRAN", "IRAQ", "JORDAN", "SAUDI ARABIA"),
}
NATIONS = tuple(nation for nations in REGIONS.values() for nation in nations)
SEGMENTS = ("AUTOMOBILE", "BUILDING", "FURNITURE", "HOUSEHOLD", "MACHINERY")
SHIP_MODES = ("AIR", "FOB", "MAIL", "RAIL", "REG AIR", "SHIP", "TRUCK")
# A part's type is a grade, a finish and a metal.
GRADES = ("ECONOMY", "LARGE", "MEDIUM", "PROMO", "SMALL", "STANDARD")
FINISHES = ("ANODIZED", "BRUSHED", "BURNISHED", "PLATED", "POLISHED")
METALS = ("BRASS", "COPPER", "NICKEL", "STEEL", "TIN")
# A container is a size and a kind.
CONTAINER_SIZES = ("JUMBO", "LG", "MED", "SM", "WRAP")
CONTAINER_KINDS = ("BAG", "BOX", "CAN", "CASE", "DRUM", "JAR", "PACK", "PKG")
# The words of parts' names.
_COLOURS = """
    almond antique aquamarine azure beige bisque black blanched blue blush brown burlywood burnished chartreuse chiffon
    chocolate coral cornflower cornsilk cream cyan dark deep dim dodger drab firebrick floral forest frosted gainsboro
    ghost goldenrod green grey honeydew hot indian ivory khaki lace lavender lawn lemon light lime linen magenta maroon
    medium metallic midnight mint misty moccasin navajo navy olive orange orchid pale papaya peach peru pink plum powder
    puff purple red rose rosy royal saddle salmon sandy seashell sienna sky slate smoke snow spring steel tan thistle
    tomato turquoise violet wheat white yellow"""
COLOURS = tuple(_COLOURS.split())


def brand(random: Random) -> str:
    return f"Brand#{random.randint(1, 5)}{random.randint(1, 5)}"


def in_year(column: str, random: Random) -> str:
    """A condition that the date lies in one of the years from 1993 to 1997."""
    start = f"date '{random.randint(1993, 1997)}-01-01'"
    return f"{column} >= {start} AND {column} < {start} + interval '1' year"


def in_quarter(column: str, random: Random, first: int, last: int) -> str:
    """A condition that the date lies in three months that start from month `first` to `last`. January 1993 is 0."""
    year, month = divmod(random.randint(first, last), 12)
    start = f"date '{1993 + year}-{1 + month:02}-01'"
    return f"{column} >= {start} AND {column} < {start} + interval '3' month"
