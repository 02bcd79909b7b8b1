"""Ranking of the candidates from the stored tables."""

from scloo._workflows.ranking.candidate_ranking import SCHEMES, RankingResult, rank_candidates

__all__ = ["SCHEMES", "RankingResult", "rank_candidates"]
