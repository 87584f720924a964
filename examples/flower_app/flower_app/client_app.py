"""A node: which rows it holds, and its participants' attributes."""

import polars as pl
from flwr.app import Context

from wearfair import client_app
from wearfair.simulation.synthetic import synthetic_cohort


def own_part(table: pl.DataFrame, context: Context) -> pl.DataFrame:
    """In Flower's simulation, each node takes its share of a generated cohort."""
    part, parts = context.node_config["partition-id"], context.node_config["num-partitions"]
    return table.filter(pl.col("participant").rank("dense") % parts == part)


def load_rows(context: Context):
    return context.node_config.get("data") or own_part(synthetic_cohort()[0], context)


def load_attributes(context: Context):
    if "data" in context.node_config:
        return context.node_config.get("attributes")
    return own_part(synthetic_cohort()[1], context)


app = client_app(load_rows, attributes=load_attributes)
