package guard

// Each check is given the right number of digits, as characters.

func anyDigits([]byte) bool { return true }

func decimal(digits []byte) (n int) {
	for _, d := range digits {
		n = n*10 + int(d-'0')
	}
	return n
}

// weighted multiplies each of the first digits by its weight, and sums them.
func weighted(digits []byte, weights ...int) (sum int) {
	for i, weight := range weights {
		sum += int(digits[i]-'0') * weight
	}
	return sum
}

func luhn(digits []byte) bool {
	sum := 0
	for i, d := range digits {
		n := int(d - '0')
		if (len(digits)-i)%2 == 0 {
			n = n*2%10 + n/5
		}
		sum += n
	}
	return sum > 0 && sum%10 == 0
}

// cardLength returns the length of the cards that start with these four digits, or zero.
func cardLength(digits []byte) int {
	switch issuer := decimal(digits[:4]); {
	case issuer/100 == 34 || issuer/100 == 37: // American Express
		return 15
	case issuer/100 == 36 || issuer/100 == 38 || issuer >= 3000 && issuer < 3060: // Diners Club
		return 14
	case issuer/1000 == 4, // Visa
		issuer >= 5100 && issuer < 5600, issuer >= 2221 && issuer <= 2720, // Mastercard
		issuer == 6011, issuer >= 6440 && issuer < 6600, // Discover
		issuer >= 3528 && issuer < 3590, // JCB
		issuer/100 == 62:                // UnionPay
		return 16
	}
	return 0
}

func validCard(digits []byte) bool { return cardLength(digits) == len(digits) && luhn(digits) }

func validIBAN(account []byte) bool {
	rest := 0
	for i := range account {
		if b := account[(i+4)%len(account)]; isUpper(b) {
			rest = (rest*100 + int(b-'A') + 10) % 97
		} else {
			rest = (rest*10 + int(b-'0')) % 97
		}
	}
	return rest == 1
}

func validNorthAmerican(digits []byte) bool { return digits[0] >= '2' && digits[3] >= '2' }

// validSSN has no checksum to go by, only the ranges that are never issued.
func validSSN(digits []byte) bool {
	area := decimal(digits[:3])
	return area > 0 && area != 666 && area < 900 && decimal(digits[3:5]) > 0 && decimal(digits[5:]) > 0
}

func validCPF(digits []byte) bool {
	check := func(from []byte) bool {
		return weighted(from, 10, 9, 8, 7, 6, 5, 4, 3, 2)*10%11%10 == int(from[9]-'0')
	}
	return variety(digits) > 1 && check(digits) && check(digits[1:])
}

func validNHS(digits []byte) bool { return weighted(digits, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1)%11 == 0 }

func validBSN(digits []byte) bool { return weighted(digits, 9, 8, 7, 6, 5, 4, 3, 2, -1)%11 == 0 }

func validPESEL(digits []byte) bool { return weighted(digits, 1, 3, 7, 9, 1, 3, 7, 9, 1, 3, 1)%10 == 0 }

func validDNI(digits []byte) bool {
	return "TRWAGMYFPDXBNJZSQVHLCKE"[decimal(digits[:8])%23] == digits[8]
}

func hasBirthCentury(digits []byte) bool {
	century := decimal(digits[6:8])
	return digits[0] != '0' && digits[0] < '7' && (century == 19 || century == 20)
}

func validResidentID(digits []byte) bool {
	month, day := decimal(digits[10:12]), decimal(digits[12:14])
	return hasBirthCentury(digits) && month >= 1 && month <= 12 && day >= 1 && day <= 31 &&
		"10X98765432"[weighted(digits, 7, 9, 10, 5, 8, 4, 2, 1, 6, 3, 7, 9, 10, 5, 8, 4, 2)%11] == digits[17]
}

// verhoeff multiplies the permuted digits in the dihedral group of order ten.
func verhoeff(digits []byte) bool {
	product := 0
	for place := range digits {
		d := int(digits[len(digits)-1-place] - '0')
		for range place % 8 {
			d = int("1576283094"[d] - '0')
		}
		turn := d % 5
		if product >= 5 {
			turn = 5 - turn
		}
		product = (product+turn)%5 + 5*(product/5^d/5)
	}
	return product == 0
}
