"""Citations come from the method objects, never from their names."""

from dataclasses import dataclass

import pytest
from sklearn import cluster

import scloo
from scloo import methods
from support.runs import make_gaussians, run_quick_validation

TSNE_CITATION = "van der Maaten and Hinton 2008"


@dataclass(frozen=True, kw_only=True)
class UncitedSubclass(methods.KMeans):
    pass


@dataclass(frozen=True, kw_only=True)
class CitedSubclass(methods.KMeans):
    citation = "Lloyd 1982"


def cluster_by_truth(adata, size, rng):
    return adata.obs["truth"].cat.codes.to_numpy() % size


@pytest.mark.parametrize(
    ("method", "expected"),
    [
        (methods.Tree(), []),
        (methods.Leiden(), ["Traag et al. 2019"]),
        (methods.Louvain(), ["Blondel et al. 2008"]),
        (methods.KMedoids(), ["Kaufman and Rousseeuw 1990"]),
        (methods.PcaReduce(), ["Žurauskienė and Yau 2016"]),
        (methods.RaceID(), ["Grün et al. 2015"]),
        (methods.CIDR(), ["Lin et al. 2017"]),
        (methods.SOM(), ["Kohonen 1982"]),
        (methods.NMF(), ["Brunet et al. 2004"]),
        (methods.Hierarchical(linkage="average"), []),
        (methods.Hierarchical(reduction=methods.TSNE()), ["Ward 1963", TSNE_CITATION]),
        (methods.Estimator(estimator=cluster.KMeans(), reduction=methods.TSNE()), [TSNE_CITATION]),
        (methods.Consensus(method="tsne_kmeans"), ["Monti et al. 2003", "Hartigan and Wong 1979", TSNE_CITATION]),
        (methods.Consensus(method=cluster.KMeans()), ["Monti et al. 2003"]),
        (methods.Sweep("ward", "linkage", ["single", "average"], at=3), []),
        (methods.Sweep("average", "linkage", ["single", "ward"], at=3), ["Ward 1963"]),
        (UncitedSubclass(), []),
        (CitedSubclass(reduction=methods.TSNE()), ["Lloyd 1982", TSNE_CITATION]),
    ],
)
def test_method_declares_citations(method, expected):
    assert list(method.citations) == expected


def test_methods_text_ignores_method_names():
    adata = make_gaussians([15, 15, 15])
    named_methods = {
        "kmeans": cluster.KMeans(n_init=1),
        "consensus": cluster_by_truth,
        "leiden": methods.Hierarchical(),
        "sweep": methods.Sweep("average", "linkage", ["single", "ward"], at=3),
    }
    run_quick_validation(adata, named_methods, sizes=[3])
    scloo.tl.rank_methods(adata, report=False)
    text = scloo.get.methods_text(adata)
    assert "leiden (Ward 1963;" in text
    assert "sweep (Ward 1963;" in text
    assert [author for author in ("Hartigan", "Monti", "Traag") if author in text] == []
