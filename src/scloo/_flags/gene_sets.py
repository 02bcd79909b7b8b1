"""Recognition of mitochondrial and cell cycle genes in human and mouse."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from scloo._utils.types import Bools

if TYPE_CHECKING:
    import pandas as pd

# Symbols, also as R's `make.names` and some pipelines rewrite them, and the Ensembl identifiers of the coding genes.
_MITOCHONDRIAL_PATTERN = (
    r"(?:^|_)MT[-._](?:ND|CO|ATP|CYB|CYTB|RNR|T[A-Z]\d?$)"
    r"|^ENSG00000(?:198(?:888|763|804|712|899|938|840|886|786|695|727)|228253|212907)"
    r"|^ENSMUSG000000(?:643(?:41|45|51|54|56|57|58|60|63|67|68|70)|65947)"
)
# The S and G2/M genes of Tirosh et al. (2016), under old and current symbols, and other core proliferation genes.
_CELL_CYCLE_SYMBOLS = """
    ANLN ANP32E ARL6IP1 ASF1B ASPM ATAD2 AURKA AURKB BIRC5 BLM BRIP1 BUB1 BUB1B CASP8AP2 CBX5 CCNA2 CCNB1 CCNB2 CCNE2
    CDC20 CDC25C CDC45 CDC6 CDCA2 CDCA3 CDCA5 CDCA7 CDCA8 CDK1 CDKN3 CDT1 CENPA CENPE CENPF CENPH CENPK CENPM CENPN
    CENPU CENPW CEP55 CHAF1A CHAF1B CKAP2 CKAP2L CKAP5 CKS1B CKS2 CLSPN CTCF DEK DEPDC1 DHFR DLGAP5 DNAJC9 DSCC1 DTL DUT
    E2F8 ECT2 ESCO2 EXO1 FAM64A FBXO5 FEN1 G2E3 GAS2L3 GINS2 GMNN GTSE1 H2AFV H2AFX H2AFZ H2AX H2AZ1 H2AZ2 HELLS HJURP
    HMGB1 HMGB2 HMGB3 HMGN2 HMMR HN1 INCENP JPT1 KIAA0101 KIF11 KIF14 KIF15 KIF20A KIF20B KIF22 KIF23 KIF2C KIFC1 KNSTRN
    KPNA2 LBR LIG1 LMNB1 MAD2L1 MCM2 MCM3 MCM4 MCM5 MCM6 MCM7 MELK MKI67 MLF1IP MSH2 MYBL2 NASP NCAPD2 NCAPG NDC80 NEK2
    NUCKS1 NUF2 NUSAP1 PBK PCLAF PCNA PIMREG PLK1 POLA1 POLD3 PRC1 PRIM1 PSRC1 PTTG1 RACGAP1 RAD51 RAD51AP1 RANGAP1 RFC2
    RPA2 RRM1 RRM2 SGO1 SGO2 SGOL1 SGOL2 SLBP SMC2 SMC4 SPC24 SPC25 STMN1 TACC3 TIPIN TK1 TMPO TOP2A TPX2 TROAP TTK
    TUBA1B TUBB TUBB4B TUBB5 TYMS UBE2C UBE2S UBE2T UBR7 UHRF1 UNG USP1 WDR76 ZWINT 2810417H13RIK
"""
# Replication-dependent histones, which are transcribed in S phase.
_HISTONE_PATTERN = r"^(?:HIST[12]H|H(?:2A|2B|3|4)C\d|H1[-F][1-5]$)"


def find_mitochondrial_genes(names: pd.Index) -> Bools:
    """Return a mask of the `names` that denote mitochondrial genes, in any letter case."""
    return np.asarray(names.str.upper().str.contains(_MITOCHONDRIAL_PATTERN), bool)


def find_cell_cycle_genes(names: pd.Index) -> Bools:
    """Return a mask of the `names` that are symbols of S or G2/M genes, in any letter case."""
    symbols = names.str.upper()
    return np.asarray(symbols.isin(_CELL_CYCLE_SYMBOLS.split()) | symbols.str.contains(_HISTONE_PATTERN), bool)
