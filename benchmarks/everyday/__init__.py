"""Ten pipelines as people write them, through every interface, with an idle and a training consumer."""
