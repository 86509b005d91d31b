"""The clustered scan: approximate search that reads only the cells near a query.

Rows are projected onto their leading principal axes and clustered into cells of a few dozen. The cells'
centres are clustered in turn, into groups. A query measures its distance to every group, scans the nearest
groups for its nearest cells, scans those cells for a shortlist of rows, and measures these on the full rows.

    point      a row or a query, projected
    list       a centre and the members around it: a cell of rows, or a group of cells
    residual   a point minus its list's centre
    bias       what is added to a member's squared distance or product to make its score
    score      an estimate by which members are ranked, lowest first
    contrast   of n cells: the score of a point's n-th nearest cell, over that of its nearest
    shortlist  the lowest scores that a query has met so far
    spill      a second copy of a row's code, in another cell
"""
