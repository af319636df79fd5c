def share(rows):
    return rows["passed"].mean()
