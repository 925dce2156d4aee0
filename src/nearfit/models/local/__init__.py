"""A fit for every place: GWR, cohorts and nearest neighbours."""
