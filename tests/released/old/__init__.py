"""Code that runs under the released package, and so must keep the imports of release 0.1.0.

Do not update it when a module moves. Of the other tests it may import only `tests.support.world`.
"""
