"""Parameter descriptions shared by the accessors."""

from scloo._utils.docs import fill_docstring

fill_parameter_docs = fill_docstring(
    validated_adata="""
    adata
        Data that :func:`scloo.tl.loo_validate` has validated.
    """,
    ranked_adata="""
    adata
        Data that :func:`scloo.tl.rank_methods` has ranked.
    """,
    candidate="""
    candidate
        The name of a candidate. Defaults to the pick.
    """,
    candidate_or_column="""
    candidate
        A candidate, or a column that :func:`scloo.tl.check_clusters` has checked. Defaults to the pick.
    """,
    key="""
    key
        The `key_added` of the validation.
    """,
)
