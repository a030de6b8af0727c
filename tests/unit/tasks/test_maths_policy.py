import json
import re
from contextlib import closing

import pytest
from support import SUPPORT

from pair.core.problems import Problem
from pair.core.settings import ProblemSet
from pair.tasks.maths.answers import boxed_gold
from pair.tasks.maths.grader import MathGrader
from pair.tasks.maths.problems import gold_of
from pair.tasks.sources import read_problems

# A gold, an answer that is right and one that is wrong.
CASES = r"""
0.00000003 | 3 \times 10^{-8} | 0.00000004
3e-30 | \frac{3}{10^{30}} | \frac{4}{10^{30}}
\frac{\sqrt2}{10^{30}} | \sqrt{2} \cdot 10^{-30} | \sqrt{3} \cdot 10^{-30}
(1e-9, 2) | (10^{-9}, 2) | (2e-9, 2)
1e-20 x | \frac{x}{10^{20}} | \frac{2x}{10^{20}}
2^{1009} | 2 \cdot 2^{1008} | 2^{1009} + 1
1e+22 | 10000000000000000000000 | 10000000000000000000001
4.5e33 | 4.5×10³³ \text{ erg/s} | 4.5e32
0 | \sqrt{2} + \sqrt{3} - \sqrt{5 + 2\sqrt{6}} | \pi \cdot 10^{-40}
3.14 | \pi | 3.141
0.667 | \frac23 | 0.67
22.5 | \frac{45}{2} | 13\sqrt{3}
\frac13 | 0.333333 | 0.33
52_8 | 52_{8} | 52_9
4210_{5} | 4210 | 555
5 | 5 \text{ cm}^2 | 5 \text{ million}
5 | 5 apples | 5 \text{ or more}
5 | The total is 5. | The total is not 5
5 | 2 + 3 = 5 | 2 + 2 = 5
2 | 2\,\mathrm{m/s^2} | 2 t
2 | x = 2 | 2\mathrm{i}
25^{\circ} \mathrm{C} | 25° | 26°
25\% | \frac14 | 0.25\%
\$18.90 | 18.9 dollars | 18.09
1000000 | 1\,000\,000 | 1,000
1,000 | n = 1{,}000 | 1, 0
120,240 | 240, 120 | 120
(1,234) | (1, 234) | 1234
['025'] | 25.0 | 52
6 | 2(3) | 5
1\frac{4}{5} | 1.8 | \frac45
2√3 | \sqrt{12} | 3√2
(-∞, 1] ∪ (2, +∞) | x \leq 1 \text{ or } x > 2 | x < 1 \text{ or } x > 2
k \geqslant 2 | [2, \infty) | (2, \infty)
1 < x \le 3 | 3 \ge x > 1 | 1 < y \le 3
(0,1) \cup (1,\infty) | x > 0, x \neq 1 | x > 0
a < 2b | 2b > a | a > 2b
1 \pm \sqrt{19} | 1-\sqrt{19}, 1+\sqrt{19} | 1+\sqrt{19}
1,3,5 | \{5, 3, 1\} | 1, 3, 5, 7
x=1, y=2 | y=2, x=1 | x=2, y=1
(1,2) | x=1, y=2 | 2, 1
(1,2),(3,4) | (3,4) \text{ and } (1,2) | (2,1),(3,4)
[1,2] | [1, \frac42] | (1,2)
y = 2x + 3 | 2x - y + 3 = 0 | y = 2x - 3
5x - 7y + 4 = 0 | -5x + 7y = 4 | 0
n(n+1) | n^2 + n | n^2 + 1
3R^2 | 3 R R | 3r^2
\frac{dx}{dt} = kx | \frac{d x}{d t} - k x = 0 | \frac{dy}{dt} = kx
(1+i)^2 | 2i | 2
\begin{pmatrix} 1/2 \\ 2 \end{pmatrix} | (0.5, 2) | (2, 0.5)
\text{east} | East | seat
\text{(C)} | C | B
4:40 a.m. | 4:40 \text{ a.m.} | 4:40 p.m.
-1./3 | -\frac13 | \frac13
41 | m + n = 41 | 2m = 41
5 | x = \frac{10}{2} = 5 | \text{not } 5
5 | 5\text{ hours} | 5\text{ x}
\sqrt2 | \sqrt{2} \approx 1.41 | 1.41
E_{1},E_{2} | E_2, E_1 | E_1, E_3
7 | \mathbf{7} | 7, 7, 8
7 | 7 \text{ (units)} | 7 \text{ is too small}
12 | 12 \text{ square units} | 12 \text{ and } 13
12 | 12\text{ ft}^2 | 12\pi
12 | 12 km/h | 12!
-5 | -\$5 | 5
\frac{\pi}{2} | 0.5\pi | \frac{\pi}{2} + 10^{-50}
30^\circ | 30 \text{ degrees} | 30^2
\sin 30^\circ | \frac12 | \sin 30
\log_2 8 | 3 | 8
\binom{2n}{n} | \frac{(2n)!}{(n!)^2} | \binom{2n}{2}
\lfloor n/2 \rfloor | \left\lfloor \frac{n}{2} \right\rfloor | \frac{n}{2}
x^2 | x \cdot x | x|x|
e^{2} | \exp(2) | 2e
2e-1 | 0.2 | 0.1
10^{100} | 1e100 | 10^{100} + 1
[-2,7] | -2 \le x \le 7 | -2 < x \le 7
x \ne 1 | (-\infty,1) \cup (1,\infty) | x = 1
(-\infty, 0) \cup\{1\} | a < 0 \text{ or } a = 1 | a < 0
(-\sqrt{3}, \sqrt{3}) | -\sqrt3 < x < \sqrt3 | x^2 < 3
2, 3 | x_1 = 3, x_2 = 2 | x_1 = 2, x_2 = 2
2, 3 | \text{The roots are } 3 \text{ and } 2 | 2 \text{ but not } 3
3:5 | 3 : 5 | 5:3
\frac{1}{2} | 1/2 | 1 2
3 | \sqrt{9} | 1 2
3 | 3.0 | 3 + \text{a bit} + 1
3 | \frac{6}{2} | 3 ) 4
\frac{1}{3} | 0.\overline{3} | 0.3
1.23e5 | 123000 | 123400
5 | \text{5 cm} | 5 \text{ or } 6
5 | 5 m/s | 5 x
C | \text{Choice (C)} | \text{Option C or D}
C | \text{(C) } 18 | \text{(C) } 18 \text{ (D) } 20
C | C: -3 | C, D
C | \textbf{C.}\ \text{Paris} | \text{(C) is wrong}
C | (C) \frac12 | (C) + 1
G | \text{(G)} | (H) 4
18 | \textbf{(C)}\ 18 | \textbf{(C)}\ 19
\textbf{(A)}\ 36 | A | \text{(B) } 36
\textbf{(A)}\ 36 | (A) 6^2 | (A) 37
\text{(B) } \frac12 | 0.5 | 2
A, C | C, A | A
250 | ₹250 | \text{Rs. } 25
40 | \text{USD } 40 | \text{not } 40
So $\boxed{2}$. Also $\boxed{5}$. | 5, 2 | 5
$x=\boxed{1}$, $y=\boxed{2}$ | (1, 2) | y=1, x=2
It is \fbox{3}, yes \boxed{3} | 3 | 3, 4
["2", "3"] | 3, 2 | 2
['\\frac{1}{2}'] | 0.5 | 2
["\frac{1}{2}"] | 0.5 | 2
["(1, \u221e)"] | x > 1 | x > 2
[1, 2] | [1,2] | 1
\frac12 | \frac12 \text{ or } 0.5 | \frac12 \text{ or } 0.6
2, 2 | 2,2 | 2
2 | 2.0, \frac42 | x=2, y=2.0
\overline{AB}=6 | 6 | 7
f(2)=5 | 5 | f(3)=5
\cos\theta=\frac35 | 0.6 | \frac45
\frac{a}{b}=3 | 3 | \frac13
x+y=5 | y=5-x | 5
x^2=4 | x^2-4=0 | 4
2x=4 | x=2 | 4
6 | |PQ|=6 | |x|=6
(1,3) | (\begin{matrix}1\\[2mm]3\end{matrix}) | \left|\begin{array}{c}1\\3\end{array}\right|
(-1,-2) | -\begin{pmatrix}1\\2\end{pmatrix} | 2\begin{pmatrix}-1\\-2\end{pmatrix}
(2,4) | 2 \cdot \begin{pmatrix}1\\2\end{pmatrix} | 1+1\begin{pmatrix}1\\2\end{pmatrix}
72 | 2{9 \choose 2} | {9 \choose 3}
\ln 2 | ln(2) | exp(2)
5\text{ cm} | 5 \text{ centimetres} | 5 \text{ m}
5\text{ cm}^2 | 5 \text{ square centimeters} | 5 \text{ cm}^3
5 hours | 5 \text{ hrs in all} | 5 minutes
60 mph | 60 \text{ miles per hour} | 60 km/h
2\sqrt2 \text{ feet} | \sqrt8 \text{ ft} | \sqrt8 \text{ in}
30^\circ | 30 \text{ degrees} | 30 \text{ radians}
5 \text{ ms} | 5 \text{ milliseconds} | 5 \text{ m}
20\% \text{ increase} | 20\% | 20\% \text{ decrease}
3 \text{ k}\Omega | 3 | 3\,\Omega
4 | 4\,\mu\mathrm{m} | 4\mu
9.8 | 9.8\ \mathrm{m/s^{2}} | 9.8 \frac{m}{s}
(1; 2) | (1, 2) | (2; 1)
(-\infty;3] | x \le 3 | x < 3
\{1;2\} | 2, 1 | 1
\varnothing | \text{no solution} | \{0\}
\mathbb R | \text{All real numbers.} | \text{all real numbers except } 0
6 | \textcolor{blue}{\mathbf{6}} | \cancel{6}
6 | {\color{red} 6} | \color{red}{6}7
(2,5) | \left\{\begin{array}{l}x=2\\y=5\end{array}\right. | \begin{cases}x=5\\y=2\end{cases}
x=2, y=5 | \begin{aligned}x&=2,\\y&=5\end{aligned} | \begin{cases}x=2\end{cases}
2 | ∜16 | ∛16
\frac{19}{8} | 2⅜ | ⅜
1024 | 2¹⁰ | 2₁₀
-12 | －１２ | １２
8\pi | 8π cm² | 8 \text{ cm}^2
6 (pencils) | 6 \text{ (pencils)} | 6 (million)
6 | 6 (cm) | 6 (x)
3 | 3 \text{ fewer pens} | 3 \text{ more than that}
3 | 3 \text{ negative roots} | 3 \text{ negative}
3 | 3 \text{ months} | 3 \text{ twentieths}
3 | 3 \text{ paths} | 3 \text{ (possibly four)}
3 | 3 \text{ third graders} | 3 \text{ lakh}
0.002 | 2*10^-3 | 2*10^-2
x^{-2} | x^-2 | x^2
3e12 | 3 x 10^12 | 3 x 10^-12
5 \text{ MW} | 5 megawatts | 5 \text{ mW}
38 | 2 + \binom{9}{2} | 2\binom{9}{2}
7 | (2)+(5) | (2)(5)
60 | \binom{4}{2}\binom{5}{2} | \binom{4}{2}+\binom{5}{2}
36 | C(9,2) | C_9^3
B | (B) (1,2) | (B) 14 or (c) 15
250 | \text{Rs. 250} | 250\text{k}
P(X=2)=\frac13 | 1/3 | 2
\sin x=\cos x | \cos x=\sin x | \cos x
25^\circ C | 25 \text{ degrees Celsius} | 25^\circ F
(1,2) | (\color{red}{1},2) | (\color{red}{2},1)
6 | 6(cm^2) | 6(2)
3 | 3 \text{ two-digit numbers} | 3 \text{ two-thirds}
3 | 3 \text{ left over} | 3 \text{ times itself}
IV | \text{IV} | VI
XIV | \mathrm{XIV} | X I V V
ABC | A, B, C | CBA
A, C | AC | A
A, C | A and C | A or C
A, C | \text{A},\text{C} | A, C, D
A, C | (C), (A) | A, A, C
C, A, B | CAB | A, B, C
apple pear plum | Apple, pear, plum | pear apple plum
red, green | \text{red}, \text{green} | green, red
invalid | \text{Invalid} | valid
Aa | \text{Aa} | aa
The cat sat on the mat. | \text{the cat sat on the mat} | The mat sat on the cat
x-ray | \text{x-ray} | x-yar
A-B-C | A - B - C | A-C-B
< | \lt | >
\{\} | \emptyset | \{0\}
] ) > | ])> | ) ] >
{ [ ] } | \{[]\} | [ ]
( ) | () | ( ( ) )
3/4/2020 | 3 / 4 / 2020 | 6/8/2020
1980-1985 | 1980–1985 | -5
-5 | 5(-1) | 1980-1985
3 \times 4 | 3×4 | 2 \times 6
2 \cdot 3 \cdot 7 | 42 | 6 \cdot 7
(12)(34) | (12) (34) | (24)(17)
4:05 | 4 : 05 | 4:5
0011 | \text{0011} | 11
0 | 0.0 | 0xFF
1AF | \text{1AF} | 1FA
H2O | \text{H2O} | O2H
2ab | 2ba | 2a
2\pi rh | 2 h r \pi | 2\pi r
a(b+c) | ab+ac | ab+c
f(x+y) | f(y+x) | fx+fy
2f(x)+1 | 1+f(x) \cdot 2 | f(2x)+1
T(n-1)+1 | 1+T(n-1) | Tn-T+1
a(n-1)+a(n-2) | a(n-2)+a(n-1) | a(2n-3)
\phi(mn) | \phi(nm) | m\phi(n)
m+n-\gcd(m,n) | n+m-\gcd(m,n) | m+n-\operatorname{lcm}(m,n)
f'(x)+1 | 1+f^{\prime}(x) | f''(x)+1
a_{n+1}+1 | 1+a_{n + 1} | a_n+2
\bar{z}+1 | 1+\bar z | z+1
\frac{\Delta y}{\Delta x} | \frac{2\Delta y}{2\Delta x} | \frac{y}{x}
\frac{dy}{dx} | \frac{\mathrm{d}y}{\mathrm{d}x} | \frac{y}{x}
\frac12\vec{a}+\vec{b} | \vec b+\frac{\vec a}{2} | \frac12 a+b
\mathbf{a}\times\mathbf{b} | \vec{a} \times \vec{b} | \mathbf{a}\cdot\mathbf{b}
a \times b | a×b | b \times a
2\mathbf{v} | \mathbf{v}+\mathbf{v} | 2
AB+BA | AB + BA | 2AB
PDP^{-1} | P D P^{-1} | D
x^T y | x^{T}y | y x^T
2a mod b | 2a \text{ mod } b | 2b mod a
3 \pmod{7} | 3\pmod 7 | 3 \pmod{5}
\sum_{k=1}^{n} k^2 | \sum_{k=1}^n k^{2} | \sum_{k=0}^{n} k^3
n!! | n !! | (n!)!
[x] | \left[x\right] | x
\{x\} | \left\{x\right\} | x
\{\{1\},\{2,3\}\} | \{\{3,2\},\{1\}\} | \{\{1,2\},\{3\}\}
\{1,2\},\{3\} | \{3\},\{2,1\} | 1,2,3
\sqrt{x^2} | (x^2)^{1/2} | x
\frac{1}{2x} | 1/(2x) | 1/2x
\log x | \log(x) | \ln x
\sin^{-1} x | \arcsin x | \frac{1}{\sin x}
\infty | +\infty | \frac{1}{0}
0 | 1-1^2 | \frac{1}{\frac{1}{0}}
C(3,1) | C(3, 1) | C(3,2)
1<2 | 2>1 | 2<3
2+3=5 | 5=2+3 | 1+4=5
(x+1)^2=x^2+2x+1 | x^2+2x+1=(x+1)^2 | (x-1)^2=x^2-2x+1
x=5 | 5=x | 2x+1=11
x=1 \text{ or } y=2 | y=2 \text{ or } x=1 | x=1 \text{ and } y=2
x>0 \text{ and } y>0 | y>0, x>0 | x>0 \text{ or } y>0
x=1, y=2 \text{ or } x=2, y=1 | x=1,y=2 or x=2,y=1 | x=1, y=1 \text{ or } x=2, y=2
3 \text{ boys}, 5 \text{ girls} | 5 girls and 3 boys | 5, 3
5 \text{ boys}, 5 \text{ girls} | 5, 5 | 5
Alice is 5 | 5 | Bob is 5
5 \text{ m} | 5 metres | 5 \text{ m/s}
500 \text{ BC} | 500 BC | 500 \text{ AD}
f(x)=1 \text{ for all } x \in \mathbb{Z} | f(x)=1 | f(x)=1 \text{ for all } x \in \mathbb{N}
15x - 80 | 5(3x-16) | 15x + 80
3x4 | 3 x 4 | 12x
CO_2 | \mathrm{CO}_{2} | O_2C
1st, 2nd | \text{1st}, \text{2nd} | 2nd, 1st
1, 2, \ldots, 9 | 1,2,\ldots,9 | 1, 9, \ldots, 2
xy=1 | y x - 1 = 0 | 1
6 | mn=6 | 2n=6
f(z)=z | z | (z)=z
g^{-1}(x) | g^{-1} (x) | x/g
C_n^2 | C_{n}^{2} | C_n C_n
(2,\infty) | x>2 | (2,\infty]
-\$5 | -5 dollars | -€5
USD 5 | \$5 | EUR 5
x=2 | x-2=0 | 3x-6=0
(-1)/2 | -0.5 | 0.5
2 | \log 100 | 9^{9^{9^{9^{x}}}}
1 | \lvert -1 \rvert | \sqrt{9999!+1}
4 | 2^2 | 9^{9^{9^{9^{9}}}}
720 | 6! | (10^{11})!
3 | e^{\ln 3} | e^{e^{e^{e^{e^{e}}}}}
"""
FILES = [
    "math500/test.jsonl",
    "olympiadbench/test.jsonl",
    "minerva/test.jsonl",
    "aime24/test.jsonl",
    "amc23/test.jsonl",
]


@pytest.fixture(scope="module")
def grader():
    with closing(MathGrader(timeout=30)) as grader:
        yield grader


def statuses(grader, golds, responses):
    return [g.status for g in grader.grade([Problem("1", "?", str(x)) for x in golds], responses)]


@pytest.mark.parametrize("case", CASES.strip().splitlines())
def test_the_right_answer_is_told_from_the_wrong_one(grader, case):
    gold, *answers = case.split(" | ")
    responses = [rf"\boxed{{{answer}}}" for answer in answers]
    assert statuses(grader, [gold] * 2, responses) == ["correct", "wrong"]


def rows_of(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def accepted(grader, rows):
    graded = statuses(grader, [row["gold"] for row in rows], [row["response"] for row in rows])
    return [status == "correct" for status in graded]


@pytest.mark.parametrize("row", rows_of(SUPPORT / "model_labelled_answers.jsonl"))
def test_whole_responses_get_their_labels(grader, row):
    assert accepted(grader, [row]) == [row["correct"]]


def test_answer_cases(grader, real_data):
    rows = rows_of(real_data / "answer_cases.jsonl")
    assert accepted(grader, rows) == [row["correct"] for row in rows]


def test_published_labels(grader, real_data):
    rows = [r for r in rows_of(real_data / "graded/graded.jsonl") if r["source"] != "gsm8k_gpt3"]
    verdicts = list(zip(accepted(grader, rows), [r["published_label"] for r in rows], strict=True))
    assert (True, False) not in verdicts
    assert sum(ours == theirs for ours, theirs in verdicts) >= 236


def test_published_labels_with_another_prefix(real_data):
    rows = [r for r in rows_of(real_data / "graded/graded.jsonl") if r["source"] == "gsm8k_gpt3"]
    with closing(MathGrader(answer_prefix="A:")) as grader:
        assert accepted(grader, rows) == [row["published_label"] for row in rows]


def perturbed(gold):
    """The first digit changed, or a factor added where there is none."""
    changed = re.sub(r"\d", lambda digit: str(int(digit[0]) % 9 + 1), gold, count=1)
    return changed if changed != gold else f"2 {gold}"


@pytest.mark.parametrize("file", FILES)
def test_golds_match_only_themselves(grader, real_data, file):
    golds = [problem.gold for problem in read_problems(ProblemSet(str(real_data / file)))][::10]
    assert set(statuses(grader, golds, [rf"\boxed{{{gold}}}" for gold in golds])) == {"correct"}
    wrong = [rf"\boxed{{{perturbed(gold)}}}" for gold in golds]
    assert set(statuses(grader, golds, wrong)) == {"wrong"}


@pytest.mark.parametrize(
    ("gold", "right", "wrong"),
    [
        ("9", r"It is 4 or 9, and the larger is \boxed{9}.", r"Answer: 4 or \boxed{9}"),
        ("9", r"It is 2 + 7 or \boxed{9}.", r"It is $4$ or $\boxed{9}$."),
        ("9", r"It is \boxed{9} or 9.", r"It is \boxed{9} or 4."),
        ("0.5", r"It is 1/2 or \boxed{0.5}.", r"<answer>1 or \boxed{0.5}</answer>"),
        (r"\$5", "Answer: 5 dollars per hour", "Answer: 5 cents"),
        (r"\$1,000", r"\boxed{10^3}", r"\boxed{1000 \text{ euros}}"),
        (r"5 \text{ cents}", r"\boxed{5}", r"\boxed{\$5}"),
        ("9", r"It is not 4 but \boxed{9}", r"The answer is not \boxed{9}"),
        ("0", r"Is it not? \boxed{0}", r"It can't be $\boxed{0}$."),
        ("9", r"It cannot be 4, so $x = \boxed{9}$", r"It cannot be \boxed{9}."),
        ("9", r"It is not 4: $x = \boxed{9}$", r"It is not $x = \boxed{9}$."),
        ("9", r"$x \not= 4, x = \boxed{9}$", r"$x \not= \boxed{9}$"),
        ("9", "$$x$$\n- \\boxed{9}", r"\[ - \boxed{9} \]"),
        ("9", r"It is $x$ - \boxed{9}", r"It is $ - \boxed{9}$"),
        ("-9", r"-\$\boxed{9}", r"$-(\boxed{-9})$"),
        ("-9", r"It is –\boxed{9}", r"$-\,\boxed{-9}$"),
        ("9", r"It is not negative: \boxed{9}", r"It is negative \boxed{9}"),
        ("9", r"It is +\boxed{9}", r"It is ±\boxed{9}"),
        ("9", r"\boxed{9}. 2 checks agree", r"$\boxed{9}.25$"),
        ("9", r"It is 9.\boxed{9}", r"$0.\boxed{9}$"),
        ("9", r"\boxed{9}, 3 more than 6", r"$(\boxed{9}, 3)$"),
        ("9", r"| x | \boxed{9} |", r"$|\boxed{9}|^2$"),
        ("9", r"Done! \boxed{9}", r"$n! + \boxed{9}$"),
        ("9", r"$\pi - x = \boxed{9}$", r"$\pi - \boxed{9}$"),
        ("9", r"It is (\boxed{9})", r"It is sqrt(\boxed{9})"),
        ("9", r"\boxed{9} in all", r"$\boxed{9} + ab$"),
        ("p", r"\boxed{p~}", r"\boxed{~p}"),
        ("5 Nm", r"\boxed{5 \text{ Nm}}", r"\boxed{5 mN}"),
        (r"5 \text{ Mbps}", r"\boxed{5~\mathrm{Mbps}}", r"\boxed{5 \text{ MBps}}"),
        ("A^2B+2C", r"\boxed{A^{2} B + 2C}", r"\boxed{BA^2+2C}"),
        ("9", "So:\n- \\boxed{9}", r"-\boxed{9}"),
        ("9", r"Answer - \boxed{9}", r"$x = - \boxed{9}$"),
        ("-x-1", r"-\boxed{x+1}", r"-\boxed{-x-1}"),
        ("9", r"\boxed{9}/hour", r"\boxed{9}/2"),
        ("9", r"\boxed{9}^\circ", r"\boxed{9}^{2}"),
        ("9", r"\text{\boxed{9}}", r"\frac{\boxed{9}}{2}"),
        ("9", r"3 \times 3 = \boxed{9}", r"\sqrt{\boxed{9}}"),
        ("9", r"\boxed{9} millimetres", r"\boxed{9} million"),
        ("9", r"$\Rightarrow \boxed{9} \quad \blacksquare$", r"$\boxed{9}\sqrt{2}$"),
        ("9", r"It is \boxed{9}!", r"It is $\boxed{9}!$"),
        ("9", r"\boxed{9} - the answer", r"$\boxed{9} - x$"),
        ("9", r"\[ \text{Total: }\boxed{9} \]", r"$2\boxed{9}$"),
        ("9", r"It is nine (\boxed{9}).", r"$(\boxed{9})^2$"),
        ("9", r"\(\boxed{9}\) m", r"$\boxed{9}x$"),
        ("9", r"**\boxed{9}**", r"$\ln \boxed{9}$"),
        ("9", r"\boxed{9}\,\mathrm{kg}", r"$\frac{1}{\boxed{9}}$"),
        ("9", r"\begin{aligned}x&=\boxed{9}\end{aligned}", r"$f(\boxed{9})$"),
        ("9", r"$x \equiv \boxed{9} \pmod{11}$", r"$\boxed{9} \pm 2$"),
        ("B", "Answer: B, because it falls", "Answer: B because C is close"),
        ("0", r"\boxed{0} in all", r"1 + \boxed{0}"),
        ("9", r"\boxed{9} or 9.0", r"\boxed{9} or 4.5."),
        ("9", r"It is 18/2 or \boxed{9}", r"It is $\frac{1}{2}$ or \boxed{9}"),
        ("1/3", r"\boxed{\frac13} or 0.33", r"\boxed{\frac13} or 1/4"),
        ("9", r"\boxed{4}. Wait, no: \boxed{9}", r"\boxed{9}. Wait, no: \boxed{9}/2"),
        (r"5 \text{ MB}", r"\boxed{5 \text{ megabytes}}", r"\boxed{5 \text{ GB}}"),
        (r"5 \text{ A}", r"\boxed{5 \text{ amps}}", r"\boxed{5 \text{ mA}}"),
        (r"5 \text{ F}", r"\boxed{5 \text{ farads}}", r"\boxed{5 \mu\text{F}}"),
        (r"\$5", r"\boxed{5 \text{ a day}}", r"\boxed{€5}"),
        (r"\$5", r"\boxed{\$5.00}", r"\boxed{5\%}"),
        (r"\$5 million", r"\boxed{\$5 \text{ million}}", r"\boxed{€5 \text{ million}}"),
        ("£(x+1)", r"\boxed{x+1}", r"\boxed{\$(x+1)}"),
        (gold_of("0011"), r"\boxed{0011}", r"\boxed{11}"),
        ("£5", r"\boxed{5 \text{ pounds}}", r"\boxed{5 €}"),
        (r"5\%", r"\boxed{5\% \text{ per year}}", r"\boxed{5 cm}"),
        ("3:00 PM", r"\boxed{3:00 \text{ p.m.}}", r"\boxed{3:00 AM}"),
        (r"5 \text{ eV}", r"\boxed{5}", r"\boxed{5 \text{ keV}}"),
        (r"5 \text{ K}", r"\boxed{5 \text{ kelvin}}", r"\boxed{5^\circ C}"),
    ],
)
def test_a_second_guess_or_another_unit_is_wrong(grader, gold, right, wrong):
    assert statuses(grader, [gold] * 2, [right, wrong]) == ["correct", "wrong"]


@pytest.mark.parametrize(
    ("solution", "gold"),
    [
        (r"It is \boxed{025}. Another way gives \boxed{\textbf{(25) }}.", r"\textbf{(25) }"),
        (r"\boxed{15\frac{39}{40}}, or \boxed{\frac{639}{40}}", r"\frac{639}{40}"),
        (r"\boxed{25} and \boxed{-25}", "25, -25"),
    ],
)
def test_a_gold_that_boxes_one_number_twice_is_that_number(solution, gold):
    assert boxed_gold(solution) == gold
