"""The paper's figures for the full MultiCelebA, exactly as printed (Kim et al., ICML 2024).

Each is a mean ± standard deviation over three seeds. The paper calls MOO "Ours".
"""

# title: (columns, rows, note)
TABLES = {
    "Table 1: two biases": (
        ["method", "bias labels", "unbiased", "GG", "GC", "CG", "CC", "indist"],
        """
        ERM          no   63.8±1.2   98.2±0.7   89.2±2.6   58.2±3.0   19.0±1.8   97.0±0.2
        LfF          no   75.8±0.5   79.8±2.6   71.7±2.2   80.2±1.7   71.5±3.3   81.9±3.1
        JTT          no   64.7±3.2   76.1±5.2   60.8±5.2   65.1±10.7  51.9±1.6   78.7±6.5
        DebiAN       no   55.8±11.7  64.4±30.4  63.6±22.2  49.8±7.6   45.5±13.2  66.8±34.1
        Upsampling   yes  78.3±0.8   79.8±1.5   81.0±1.3   76.7±1.1   75.6±1.2   82.6±0.8
        Upweighting  yes  79.4±3.4   79.0±4.1   79.2±6.0   80.8±0.0   78.7±3.6   83.4±5.9
        GroupDRO     yes  78.4±0.7   81.2±1.0   81.2±1.2   76.7±1.5   74.6±0.4   83.5±0.7
        SUBG         yes  77.7±0.6   77.1±1.0   78.4±0.7   77.5±1.7   78.0±1.2   80.3±1.1
        LISA         yes  80.9±0.2   82.8±1.3   83.2±0.5   79.8±0.8   77.6±2.6   84.5±1.7
        DFR          yes  62.5±0.6   91.3±3.5   83.6±4.0   46.7±3.8   28.5±4.6   85.5±6.2
        MOO          yes  82.9±0.2   82.4±0.9   85.1±0.4   81.7±0.4   82.6±1.0   84.3±0.9
        """,
        "Two rows do not add up: ERM's four groups average 66.2, and JTT's 63.5. "
        "DFR is the train-train variant.",
    ),
    "Table 2: trained with two biases, scored with three": (
        ["method", "unbiased", "CCC", "indist"],
        """
        ERM          63.8±1.2  11.1±2.8  96.7±0.2
        LfF          71.8±0.7  60.1±1.7  81.8±3.1
        Upsampling   73.6±0.8  63.0±3.5  82.6±0.8
        Upweighting  75.8±4.8  63.4±3.5  85.4±9.5
        GroupDRO     73.7±0.7  61.4±2.9  83.4±0.6
        SUBG         72.6±1.3  65.8±4.0  80.3±1.1
        LISA         75.9±0.6  63.1±1.0  84.5±1.7
        DFR          61.3±0.6  26.2±6.2  85.5±6.1
        MOO          78.4±0.0  70.0±0.6  84.3±1.0
        """,
        "",
    ),
    "Table A2: trained with two biases, scored with four": (
        ["method", "unbiased", "CCCC"],
        """
        ERM       59.0±0.7  6.0±0.9
        GroupDRO  62.3±0.9  29.6±3.7
        MOO       65.8±0.2  43.1±1.5
        """,
        "",
    ),
}
